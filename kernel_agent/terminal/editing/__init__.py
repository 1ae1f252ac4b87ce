"""The prompt editor at the foot of the screen: its keys, menus and history."""
