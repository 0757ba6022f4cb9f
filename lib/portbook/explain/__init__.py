"""The reader of error logs, behind `portbook explain`. topics/ holds what it knows."""
