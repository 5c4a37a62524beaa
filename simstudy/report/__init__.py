"""Tables, figures and HTML pages. Only the figure modules load matplotlib."""
