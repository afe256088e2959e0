package local

// OpenFS is Open on any file system.
var OpenFS = open

const MaxReaders = maxReaders
