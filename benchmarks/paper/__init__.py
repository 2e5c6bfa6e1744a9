"""The paper's experiment, and the one that it leaves for later. See docs/method.md."""
