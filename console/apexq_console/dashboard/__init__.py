"""Salesforce's job pages inside Flower, and metrics on its /metrics."""
