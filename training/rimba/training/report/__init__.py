"""`rimba report`: one HTML file that needs nothing else. `page.render` makes it."""
