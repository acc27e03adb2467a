"""The probes that kit/probes.py runs, by topic, and what runs and records them."""
