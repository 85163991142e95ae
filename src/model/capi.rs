//! Typed views of Cluster API objects.
