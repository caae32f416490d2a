"""Linear classifiers on a text's words: fastText's model files, and one that is learnt from two samples of text."""
