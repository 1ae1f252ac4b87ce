"""Our agent over the Agent Client Protocol, for editors. See docs/start/acp.md."""
