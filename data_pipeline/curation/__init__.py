"""Signals and verdicts on documents, from columns of text: quality, language, near duplicates and contamination."""
