"""Scripts that write tables to review: the demo, Open Bandit's policies and a simulated bandit."""
