package control

import (
	"path/filepath"
	"strings"
	"time"
)

// The first arguments with which the local provider runs abx-server.
const (
	// SuperviseArg starts a supervisor. It reads a controlv1.LocalLaunch from the socket
	// on its standard input and answers with a controlv1.Outcome. Descriptor 3 is the
	// locked directory of the sandbox.
	SuperviseArg = "__abx-supervise"
	// SweepArg removes those of the directories that follow which nobody has locked,
	// and which are not finished snapshots.
	SweepArg = "__abx-sweep"
)

// Files in a local sandbox's directory. The sandbox lives while that is locked.
const (
	RecordFile       = "record"
	ServerSocket     = "server.sock"
	SupervisorSocket = "supervisor.sock"
	LogFile          = "log"
	// EventsFile holds length-delimited controlv1.Event messages.
	EventsFile = "events"
	// AsleepFile holds the controlv1.LocalLaunch of a virtual machine that is paused on disk.
	// While it is there, the sandbox lives until its deadline, locked or not.
	AsleepFile = "asleep"
)

// FlushEventsPath takes a POST on the [SupervisorSocket]. The reply comes when the [EventsFile]
// has what the sandbox's server has reported so far.
const FlushEventsPath = "/flush-events"

// EndedEventsLifetime is how long a sandbox's events can be read after its end.
const EndedEventsLifetime = 24 * time.Hour

// EndedEventsDir returns where the [EventsFile] of a sandbox's directory goes when the sandbox
// ends: ABX_HOME/events. There it is HOUR/ID, where HOUR is the hour's start in Unix seconds.
func EndedEventsDir(sandboxDir string) string {
	return filepath.Join(sandboxDir, "..", "..", "..", "events")
}

// Files in the directory of an image or a snapshot. Whoever uses one holds a shared lock
// on it, and it is finished once it has its manifest.
const (
	TreeDir      = "tree"
	ManifestFile = "manifest.json"
	// OwnersFile, in an image, holds a controlv1.ImageOwners.
	OwnersFile = "owners"
	// OwnedImagePrefix begins the name of a directory, in an image, with a copy of its files
	// for sandboxes with real accounts. An ordinary user can remove it only with [SweepArg].
	OwnedImagePrefix = "accounts-"
)

// IsServerSetting reports whether a sandbox's variable is one that its server reads when it starts.
func IsServerSetting(name string) bool {
	return strings.HasPrefix(name, "ABX_SERVER_") || name == "ABX_RECORD"
}

// SystemLink lies beside the directories that `abx provider setup` makes, and leads to the latest.
const SystemLink = "system"

// Files in the directory that `abx provider setup` makes for virtual machines.
const (
	KernelFile = "kernel"
	// BootModulesDir has the modules that the kernel needs to reach its disks. They are loaded
	// in the order of their names.
	BootModulesDir = "boot-modules"
	// ModulesDisk is an EROFS image with every module as NAME.ko, and [ModulesIndex].
	ModulesDisk = "modules.disk"
	// ModulesIndex has a line for each name or alias: that, and then the modules to load for it.
	ModulesIndex = "index"
	// RootDisk is an EROFS image of a root file system. An image's directory gets one too.
	RootDisk = "root.disk"
)

// EmbeddedEnv names the variable that holds the process id of a program that can be its
// own abx-server.
const EmbeddedEnv = "ABX_EMBEDDED_SERVER"
