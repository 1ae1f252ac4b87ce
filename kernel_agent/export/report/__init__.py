"""A report: one web page with an analysis's answer first, for someone who reads no code."""
