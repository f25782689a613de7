"""The HTTP server and its web console. docs/console.md describes the pages."""
