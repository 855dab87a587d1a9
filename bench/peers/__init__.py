"""The same work in other libraries, each written for speed."""
