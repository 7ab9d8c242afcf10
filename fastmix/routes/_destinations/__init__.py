"""From fixes to steps along roads, and from steps to the chance of each destination."""
