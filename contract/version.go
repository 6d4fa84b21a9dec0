package contract

// Version is the release of every abx module. They are tagged together.
const Version = "v0.0.0"
