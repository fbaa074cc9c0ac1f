"""The exported file and the code that serves it. Nothing here imports torch or pyod."""
