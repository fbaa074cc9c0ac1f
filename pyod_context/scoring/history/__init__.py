"""What each actor did before, and how well that forecasts its next event.

events -> a key for each track -> the registers under that key -> each signal's miss -> nats
"""
