"""What each actor did lately, and how that compares with what is usual for it.

events -> a key for each track -> the memory's sums before each event -> signals
"""
