"""Candidate lists, the records on a pod, and the patch."""
