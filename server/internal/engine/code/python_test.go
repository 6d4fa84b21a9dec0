package code_test

import (
	"bytes"
	"image/png"
	"strings"
	"testing"

	"github.com/agent-sandbox-go/abx/server/internal/engine/code"
)

func TestPython(t *testing.T) {
	bothPythons(t, func(t *testing.T, s session) {
		s.expect("x = 1", outcome{})
		s.expect("x += 1\r\nx", outcome{main: "2"})
		s.expect("\uFEFF'héllo'", outcome{main: "héllo"})
		s.expect("x;", outcome{})
		s.expect("", outcome{})
		s.expect("import os, sys\nprint('o', end=''); print('e', file=sys.stderr)", outcome{stdout: "o", stderr: "e\n"})
		s.expect("print('a'); _ = os.system('echo child'); print('b')", outcome{stdout: "a\nchild\nb\n"})
		s.expect("print('✓' * 300000)", outcome{stdout: strings.Repeat("✓", 300000) + "\n"})
		s.expect("import asyncio\nawait asyncio.sleep(0, 'awaited')", outcome{main: "awaited"})
		s.expect("import pickle\nclass P: pass\ntype(pickle.loads(pickle.dumps(P()))).__name__", outcome{main: "P"})
		s.expect("_ = open('mine.py', 'w').write('y = 7')\nimport importlib; importlib.invalidate_caches()\nimport mine; mine.y", outcome{main: "7"})
		s.expect("import multiprocessing\nwith multiprocessing.Pool(1) as p: r = p.map(abs, [-1])\nr", outcome{main: "[1]"})
		s.expect("import threading\nt = threading.Thread(target=display, args=[1]); t.start(); t.join()", outcome{})
		s.expect("def f(:", outcome{failure: "SyntaxError"})
		s.expect("input()", outcome{failure: "EOFError"})
		s.expect("raise ValueError('\\ud800')", outcome{failure: "ValueError: ?"})
		for _, source := range []string{"sys.exit(3)", "exit(3)", "quit(code=3)"} {
			s.expect(source, outcome{failure: "SystemExit: 3"})
		}
		s.expect("input()", outcome{failure: "EOFError"})
		got := s.expect("def f():\n    return 1 / 0\nf()", outcome{failure: "ZeroDivisionError: division by zero"})
		if !strings.Contains(got.traceback, "return 1 / 0") || strings.Count(got.traceback, "File ") != 2 {
			t.Errorf("the traceback is\n%s", got.traceback)
		}
		s.expect("print('interrupt me')\nwhile True: pass", outcome{stdout: "interrupt me\n", failure: "KeyboardInterrupt"})
		s.expect("import time\nprint('interrupt me')\ntime.sleep(600)", outcome{stdout: "interrupt me\n", failure: "KeyboardInterrupt"})
		s.expect("x", outcome{main: "2"})
	})
}

func TestIPythonMagics(t *testing.T) {
	t.Parallel()
	s := open(t, ipython, code.Options{})
	s.expect("name = 'you'\n!echo hello {name}", outcome{stdout: "hello you\n"})
	s.expect("%%bash\necho from bash", outcome{stdout: "from bash\n"})
	s.expect("%matplotlib inline\n%pwd", outcome{main: s.Spec().Dir})
	s.expect("%nosuchmagic", outcome{failure: "UsageError"})
	if got := s.run("from IPython.display import HTML\nHTML('<b>')"); len(got.results) != 1 || got.results[0].GetHtml() != "<b>" {
		t.Errorf("got %v", got.events)
	}
}

func TestRichResults(t *testing.T) {
	bothPythons(t, func(t *testing.T, s session) {
		got := s.run("class R:\n    def _repr_markdown_(self): return '# r'\n    def _repr_png_(self): return b'\\x89PNG'\n" +
			"print('before'); display(R()); print('after')\n{'a': [1, None]}")
		var order []string
		for _, event := range got.events[1:] {
			order = append(order, event.GetType())
		}
		if strings.Join(order, " ") != "stdout result stdout result" {
			t.Fatalf("got %v", got.events)
		}
		if shown := got.results[0]; shown.GetIsMainResult() || shown.GetMarkdown() != "# r" || string(shown.GetPng()) != "\x89PNG" {
			t.Errorf("the displayed value is %v", shown)
		}
		if list := got.results[1].GetJson().GetStructValue().GetFields()["a"].GetListValue(); len(list.GetValues()) != 2 {
			t.Errorf("the dict is %v", got.results[1])
		}
		s.expect("[float('nan')]", outcome{main: "[nan]"})
		s.expect("class Big:\n    def _repr_html_(self): return 'x' * (33 << 20)\nBig()", outcome{failure: "ResultTooLarge"})
		s.expect("1", outcome{main: "1"})
	})
}

func TestPlotsAndFrames(t *testing.T) {
	needModules(t, "matplotlib", "pandas")
	bothPythons(t, func(t *testing.T, s session) {
		for source, want := range map[string]int{
			"plt.plot([1, 4, 9], 'r', lw=9); plt.show(); plt.plot([1, 2], 'r', lw=9); plt.show()": 2,
			"_ = plt.plot([1, 4, 9], 'r', lw=9)":                                                  1,
			"figure, axes = plt.subplots(); axes.plot([3, 1], 'r', lw=9)\nfigure":                 1,
		} {
			got := s.run("import matplotlib.pyplot as plt\n" + source)
			if len(got.results) != want || got.failure != "" {
				t.Fatalf("%s gave %d results and %+v", source, len(got.results), got.outcome)
			}
			for _, result := range got.results {
				if red := redPixels(t, result.GetPng()); red < 1000 {
					t.Errorf("%s drew %d red pixels", source, red)
				}
			}
		}
		got := s.run("import pandas\npandas.DataFrame({'n': [1, None], 'day': pandas.to_datetime(['2030-01-02'] * 2)})")
		if len(got.results) != 1 || !strings.Contains(got.results[0].GetHtml(), "<th>day</th>") {
			t.Fatalf("the frame gave %v", got.events)
		}
		if data, _ := got.results[0].GetData().MarshalJSON(); !strings.Contains(strings.ReplaceAll(string(data), " ", ""), `"n":[1,null]`) {
			t.Errorf("its columns are %s", data)
		}
	})
}

func redPixels(t *testing.T, encoded []byte) (count int) {
	picture, err := png.Decode(bytes.NewReader(encoded))
	if err != nil {
		t.Fatal(err)
	}
	for y := range picture.Bounds().Dy() {
		for x := range picture.Bounds().Dx() {
			if r, g, b, _ := picture.At(x, y).RGBA(); r == 0xffff && g+b == 0 {
				count++
			}
		}
	}
	return count
}
