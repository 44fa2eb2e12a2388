"""What is known of Claude's CLI, for its SDK and for command hooks. It imports without the SDK."""
