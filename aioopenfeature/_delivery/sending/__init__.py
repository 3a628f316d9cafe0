"""When a lane's events are sent, and the tasks that send them."""
