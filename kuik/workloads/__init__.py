"""The few fields of pods and namespaces that kuik reads."""
