"""What a producer or an operator calls. Only submits and aborts wait for a transaction to end."""
