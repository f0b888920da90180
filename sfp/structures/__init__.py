"""Structures: what a method does to the network, beside the objective it minimises."""
