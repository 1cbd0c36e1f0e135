"""The parts of networks that every task can use, and their assembly."""
