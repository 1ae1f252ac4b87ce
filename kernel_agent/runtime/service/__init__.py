"""The kernel's side of the service's runs, and of other frameworks' agents."""
