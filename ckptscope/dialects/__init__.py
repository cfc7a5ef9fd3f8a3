"""What each op means, as plain data. Analyses ask a graph's dialect, and name no op themselves."""
