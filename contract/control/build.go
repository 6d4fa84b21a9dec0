package control

// BuildStepArg is the first argument with which abx-server, inside a local sandbox, does one RUN
// of a Dockerfile there.
//
// Its standard input is a [BuildStep] as one line of JSON, and then tar archives: one for each
// of Layers, and one for each of Mounts. The command's output goes to standard error, and its
// exit status is the step's. After a success, standard output has what the command changed as an
// OCI layer, and then an archive for each mount that has Keep set.
const BuildStepArg = "__abx-build-step"

// BuildStep describes the work of [BuildStepArg].
type BuildStep struct {
	// Fresh first removes the files that the sandbox started with.
	Fresh bool `json:"fresh,omitempty"`
	// Layers counts the archives to unpack at the root. They have no whiteouts.
	Layers int          `json:"layers,omitempty"`
	Mounts []BuildMount `json:"mounts,omitempty"`

	Args []string `json:"args"`
	// Script, if set, is the text of a program to run in place of Args.
	Script string   `json:"script,omitempty"`
	Env    []string `json:"env"`
	Dir    string   `json:"dir"`
	UID    uint32   `json:"uid"`
	GID    uint32   `json:"gid"`
	Groups []uint32 `json:"groups,omitempty"`
	// OneID says that the sandbox has no accounts, so the command runs as root whatever UID is.
	OneID bool `json:"one_id,omitempty"`
}

// BuildMount is a path that has other content while the command runs, and is no part of its layer.
// In the mount's archives, the path itself is named ".".
type BuildMount struct {
	Target string `json:"target"`
	// Keep asks for the content that the command leaves there.
	Keep bool `json:"keep,omitempty"`
}
