"""The event loops that an instance runs on, and the rules for leaving one."""
