"""What programs and faces call: sessions, sub-agents, replay and export."""
