"""Scored rows for people: reasons in words, and a page to look at."""
