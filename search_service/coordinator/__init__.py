"""The service behind the routes: it admits searches and checks, and runs them on its workers."""
