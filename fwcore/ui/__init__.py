"""What the pages share: widgets, the URL, and the job pool."""
