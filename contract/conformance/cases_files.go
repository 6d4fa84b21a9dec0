package conformance

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"
)

// awkwardName has what a query or a proxy is likely to mangle.
const awkwardName = "a b+c&d=é%41#?.bin"

var transferCases = slices.Concat(uploadCases("upload"), uploadCases("files_upload_stream"), downloadCases("download"), downloadCases("files_download_stream"))

func uploadCases(id string) []testCase {
	return []testCase{
		{id + "/writes-every-byte-and-the-parents", Base, func(p *probe) {
			name := p.dir() + "/new/" + awkwardName
			p.call(id, object{"path": name, "content_base64": b64(allBytes)}).ok(object{"path": name, "bytes": 256})
			p.holds(name, allBytes)
		}},
		{id + "/replaces-a-longer-file", Base, func(p *probe) {
			if p.discovered.Endpoints[id].Params["overwrite"] == false {
				p.skip("the policy of %s forbids overwriting", id)
			}
			name := p.file("f", "the older content")
			p.call(id, object{"path": name, "content_base64": b64("new")}).ok(object{"bytes": 3})
			p.holds(name, "new")
		}},
		{id + "/refuses-bad-input", Base, func(p *probe) {
			name := p.dir() + "/f"
			p.call(id, object{"path": name, "content_base64": "not base64!"}).invalid()
			p.call(id, object{"content_base64": "YQ=="}).invalid()
			p.call(id, object{"path": name + "\x00", "content_base64": "YQ=="}).refuses(400, "ValueError", "invalid_path")
			p.exists(name, false)
		}},
	}
}

func downloadCases(id string) []testCase {
	return []testCase{
		{id + "/returns-every-byte", Base, func(p *probe) {
			content := strings.Repeat(allBytes, 1000) + "end"
			want := object{"path": p.file(awkwardName, content), "content_base64": b64(content)}
			if id == "files_download_stream" {
				want["bytes"] = 256003
			}
			p.call(id, object{"path": want["path"]}).ok(want)
		}},
		{id + "/only-a-file-is-found", Base, func(p *probe) {
			p.call(id, object{"path": p.dir() + "/none"}).fails(404, "FileNotFoundError")
			p.call(id, object{"path": p.dir()}).fails(404, "FileNotFoundError")
			p.call(id, nil).invalid()
		}},
	}
}

// tree makes top.txt, sub/mid.txt and sub/deep/low.log.
func (p *probe) tree() string {
	p.file("top.txt", "top")
	p.file("sub/mid.txt", "middle")
	p.file("sub/deep/low.log", allBytes)
	return p.dir()
}

func named(name string) object { return object{"name": name} }

var fileCases = []testCase{
	{"files_upload_stream/writes-an-empty-file", Base, func(p *probe) { p.holds(p.file("empty", ""), "") }},

	{"files_list/empty-directory-is-an-empty-array", Base, func(p *probe) {
		p.call("files_list", object{"path": p.dir()}).ok(object{"entries": list{}})
	}},
	{"files_list/describes-the-children", Base, func(p *probe) {
		p.call("files_list", object{"path": p.tree()}).ok(object{"entries": unordered(
			object{"name": "top.txt", "type": "file", "size": 3, "modified": utcTime},
			object{"name": "sub", "type": "directory", "size": integer, "modified": utcTime},
		)})
	}},
	{"files_list/recurses-and-cuts", Base, func(p *probe) {
		p.call("files_list", object{"path": p.tree(), "recursive": "Yes"}).
			ok(object{"entries": unordered(named("top.txt"), named("sub"), named("mid.txt"), named("deep"), named("low.log"))})
		p.call("files_list", object{"path": p.dir(), "max_entries": 1}).ok(object{"entries": list{anything}})
	}},
	{"files_list/only-a-directory-is-found", Base, func(p *probe) {
		p.call("files_list", object{"path": p.file("f", "x")}).fails(404, "FileNotFoundError")
	}},

	{"files_stat/describes-a-file", Base, func(p *probe) {
		name := p.file(awkwardName, "12345")
		p.call("files_stat", object{"path": p.dir() + "/./sub/../" + awkwardName}).ok(object{
			"name": awkwardName, "path": name, "type": "file", "size": 5, "permissions": like("^[0-7]{3}$"),
			"modified": utcTime, "accessed": utcTime, "created": utcTime, "exists": true,
		})
		p.call("files_stat", object{"path": p.dir()}).ok(object{"type": "directory", "exists": true})
	}},
	{"files_stat/missing-path-is-no-error", Base, func(p *probe) {
		p.call("files_stat", object{"path": p.dir() + "/none"}).
			ok(object{"name": "none", "exists": false, "type": "unknown", "size": 0, "permissions": "", "modified": "", "accessed": "", "created": ""})
	}},

	{"files_mkdir/makes-parents-and-repeats", Base, func(p *probe) {
		name := p.dir() + "/a/b"
		for range 2 {
			p.call("files_mkdir", object{"path": name}).ok(object{"path": name, "created": true})
		}
		p.exists(name, true)
	}},
	{"files_delete/removes-a-tree", Base, func(p *probe) {
		name := p.tree() + "/sub"
		p.call("files_delete", object{"path": name}).ok(object{"path": name, "deleted": true})
		p.exists(name, false)
		p.exists(p.dir()+"/top.txt", true)
		p.call("files_delete", object{"path": name}).fails(404, "FileNotFoundError")
	}},
	{"files_delete/spares-a-links-target", Full, func(p *probe) {
		kept := p.file("kept", "x")
		p.sh("ln -s kept link")
		p.call("files_delete", object{"path": p.dir() + "/link"}).ok(object{"deleted": true})
		p.holds(kept, "x")
	}},

	{"files_move/renames-and-makes-parents", Base, func(p *probe) {
		paths := object{"source": p.file("from", "x"), "destination": p.dir() + "/new/to"}
		p.call("files_move", paths).ok(paths)
		p.holds(p.dir()+"/new/to", "x")
		p.call("files_move", paths).fails(404, "FileNotFoundError")
	}},
	{"files_move/goes-into-a-directory", Base, func(p *probe) {
		paths := object{"source": p.tree() + "/top.txt", "destination": p.dir() + "/sub"}
		p.call("files_move", paths).ok(paths)
		p.holds(p.dir()+"/sub/top.txt", "top")
	}},

	{"files_search/matches-names", Base, func(p *probe) {
		top := object{"name": "top.txt", "path": p.tree() + "/top.txt"}
		search := func(pattern string, depth any) *reply {
			return p.call("files_search", object{"path": p.dir(), "pattern": pattern, "max_depth": depth})
		}
		search("*.txt", 5).ok(object{"timed_out": false, "results": unordered(top, object{"name": "mid.txt", "path": p.dir() + "/sub/mid.txt"})})
		search("[!m]??.*", "1").ok(object{"results": list{top}})
		search("*.TXT", 5).ok(object{"results": list{}})
		search("*", "deep").invalid()
	}},

	{"files_archive/packs-tar-gz", Base, func(p *probe) {
		plain, err := gzip.NewReader(bytes.NewReader(p.archive(object{}, "tar.gz")))
		p.check("the archive", err)
		members, reader := object{}, tar.NewReader(io.LimitReader(plain, maxReplyBytes))
		for header, err := reader.Next(); !errors.Is(err, io.EOF); header, err = reader.Next() {
			p.check("the archive", err)
			content, err := io.ReadAll(reader)
			p.check("the archive", err)
			members[header.Name] = b64(string(content))
		}
		p.expect("the archive", members, archived)
	}},
	{"files_archive/packs-zip", Base, func(p *probe) {
		data := p.archive(object{"format": "zip"}, "zip")
		reader, err := zip.NewReader(bytes.NewReader(data), int64(len(data)))
		p.check("the archive", err)
		for name, want := range archived {
			if info, err := fs.Stat(reader, name); err != nil || info.Size() > maxReplyBytes {
				p.fail("the archive lacks %s, or has another", name)
			}
			content, err := fs.ReadFile(reader, name)
			p.check("the archive", err)
			p.expect(name, b64(string(content)), want)
		}
	}},
	{"files_archive/refuses-bad-input", Base, func(p *probe) {
		p.call("files_archive", object{"paths": list{}}).invalid()
		p.call("files_archive", object{"paths": list{p.dir()}, "format": "rar"}).invalid()
		p.call("files_archive", object{"paths": list{p.dir() + "/none"}}).fails(404, "FileNotFoundError")
	}},

	{"files_watch/reports-changes-as-they-come", Base, func(p *probe) {
		next := p.events("files_watch", object{"path": p.dir(), "interval": 0.1})
		p.expect("the first event", next(), event("ready", object{"path": p.dir()}))
		name := p.dir() + "/new"
		p.call("files_mkdir", object{"path": name}).ok(object{})
		p.expect("the second event", next(), event("change", object{"type": "created", "path": name, "is_dir": true}))
		p.call("files_delete", object{"path": name}).ok(object{})
		p.expect("the third event", next(), event("change", object{"type": "deleted", "path": name, "is_dir": true}))
	}},
	{"files_watch/ends-at-its-timeout", Base, func(p *probe) {
		p.expect("the events", drain(p.events("files_watch", object{"path": p.dir(), "timeout": 0.1, "interval": 0.1})),
			list{event("ready", object{}), event("end", object{"reason": "timeout"})})
		p.call("files_watch", object{"path": p.dir() + "/none"}).fails(404, "FileNotFoundError")
	}},
}

var archived = object{"top.txt": b64("top"), "sub/mid.txt": b64("middle"), "sub/deep/low.log": b64(allBytes)}

func (p *probe) archive(args object, format string) []byte {
	args["paths"] = list{p.tree() + "/top.txt", p.dir() + "/sub"}
	got := p.call("files_archive", args).ok(object{"content_base64": text, "format": format})
	data := p.unbase64(got, "content_base64")
	p.expect("the archive", got, object{"bytes": len(data)})
	return data
}
