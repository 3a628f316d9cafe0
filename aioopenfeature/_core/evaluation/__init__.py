"""One evaluation of a flag, from the merged context to the checked answer."""
