"""The text on which a model is checked at load. Imports no torch.

Rounding hurts a model differently on different text, so the probe changes register every few lines.
"""

PROBE_TEXT = """\
The ferry left the harbour twenty minutes late, and by the time it rounded the lighthouse most of the passengers had \
gone below. Marta stayed on deck. She had not seen the island since 1998, when her grandfather sold the orchard.

def median(values):
    ordered = sorted(values)
    middle = len(ordered) // 2
    if len(ordered) % 2:
        return ordered[middle]
    return (ordered[middle - 1] + ordered[middle]) / 2

Home | Shop | Contact us
Free delivery on orders over $49.99! Posted by admin on March 3, 2017 - 12 comments

明天上午有小雨，出门请带伞。

Le marché ouvre à sept heures, sauf le dimanche.

Water expands as it freezes, which is why ice floats and why pipes burst in winter. In a deep lake the densest water, \
at about four degrees Celsius, sinks to the bottom, so fish can survive beneath the frozen surface until spring.
"""
