"""An agent whose only action is running a cell."""
