"""What can be learnt of a call: its work, its time by function, and what it runs and reads."""
