"""Which documents are kept, and why the others are not: functions of narrow columns."""
