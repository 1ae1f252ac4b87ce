"""The plugin host. `kernel_agent.plugin` is its public API."""
