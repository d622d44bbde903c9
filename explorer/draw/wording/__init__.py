"""The sentences and figures that the page, the pictures and the report share."""
