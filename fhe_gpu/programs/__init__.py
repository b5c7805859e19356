"""What ``fhe.compile`` and ``fhe.plan`` return, and its files."""
