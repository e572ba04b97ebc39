"""C99 export."""
