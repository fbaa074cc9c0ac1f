"""What verdicts teach. Each time, all that are kept are learned from afresh."""
