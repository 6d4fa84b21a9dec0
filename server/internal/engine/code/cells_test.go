package code_test

import (
	"bytes"
	"encoding/json"
	"image/png"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/agent-sandbox-go/abx/server/internal/engine/code"
	"github.com/agent-sandbox-go/abx/server/internal/testbed"
)

func TestTasksRunBetweenCells(t *testing.T) {
	bothPythons(t, func(t *testing.T, s session) {
		s.expect("import asyncio\nasyncio.run(asyncio.sleep(0, 1))", outcome{main: "1"})
		for name, start := range map[string]string{"plain": "", "awaiting": "await asyncio.sleep(0)\n"} {
			s.expect(start+"async def tick(name):\n    await asyncio.sleep(0.05)\n    open(name, 'w').close()\n"+
				"task = asyncio.create_task(tick('"+name+"'))", outcome{})
			awaitFile(t, s.Spec().Dir+"/"+name)
			s.expect("task.done()", outcome{main: "True"})
		}
		s.expect("async def leave(): exit(1)\ntask = asyncio.ensure_future(leave())", outcome{})
		s.expect("    kept = 'yes'\n    kept", outcome{main: "yes"})
	})
}

func awaitFile(t *testing.T, path string) {
	t.Helper()
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		if _, err := os.Stat(path); err == nil {
			return
		} else if time.Since(began) > time.Minute {
			t.Fatal(err)
		}
	}
}

func TestSpawnedPoolSaysWhyItCannotRunACellsFunction(t *testing.T) {
	bothPythons(t, func(t *testing.T, s session) {
		s.expect("import multiprocessing\npool = multiprocessing.get_context('spawn').Pool(1)\npool.map(abs, [-1])", outcome{main: "[1]"})
		s.expect("def double(x): return 2 * x\npool.map(double, [1])", outcome{failure: "RuntimeError: double was defined in a cell"})
		for _, source := range []string{
			"class Job:\n    def run(self, x): pass\npool.map(Job().run, [1])",
			"class Job:\n    @staticmethod\n    def run(x): pass\npool.map(Job.run, [1])",
			"import enum\nJob = enum.Enum('Job', 'a')\npool.map(str, [Job.a])",
			"class Job(dict): pass\npool.map(str, [Job(a=1)])",
		} {
			s.expect(source, outcome{failure: "RuntimeError: Job was defined in a cell"})
		}
	})
}

func (s session) expectOnePicture(source string) execution {
	s.t.Helper()
	got := s.run(source)
	if len(got.results) != 1 || got.failure != "" {
		s.t.Fatalf("%s gave %d results and %+v", source, len(got.results), got.outcome)
	}
	if _, err := png.Decode(bytes.NewReader(got.results[0].GetPng())); err != nil {
		s.t.Errorf("%s: %v", source, err)
	}
	return got
}

func TestImages(t *testing.T) {
	needModules(t, "PIL")
	bothPythons(t, func(t *testing.T, s session) {
		s.expectOnePicture("from PIL import Image\nimage = Image.new('RGB', (3, 2))\nimage")
		s.expectOnePicture("image.show()")
		s.expectOnePicture("image.save('a.png')")
		if got := s.run("for _ in range(20): image.save('a.png')"); len(got.results) != 8 {
			t.Errorf("saving many gave %d results", len(got.results))
		}
		if s.run("get_ipython").failure == "" {
			for _, padding := range []string{"0", "1", "2"} {
				s.expectOnePicture("import IPython.display\nIPython.display.Image(open('a.png', 'rb').read() + bytes(" + padding + "))")
			}
		}
	})
}

func TestFrames(t *testing.T) {
	t.Parallel()
	needModules(t, "pandas")
	s := open(t, "python", code.Options{})
	for source, want := range map[string]string{
		"DataFrame({'k': ['x', 'y', 'x'], 'n': [1, 2, 3]}).groupby('k').sum()":    `{"k":["x","y"],"n":[4,2]}`,
		"DataFrame([[1, 2, 3, 4]], columns=['z', 'a', 'z', 'z.1'])":               `{"z":[1],"a":[2],"z.2":[3],"z.1":[4]}`,
		"DataFrame({'f': [0.1 + 0.2, None], 'i': [2**53 + 1, 0]})[::-1]":          `{"f":[null,0.30000000000000004],"i":[0,9007199254740993]}`,
		"DataFrame({'day': to_datetime(['2030-01-02', None])}, index=['a', 'b'])": `{"index":["a","b"],"day":["2030-01-02T00:00:00.000",null]}`,
	} {
		got := s.run("from pandas import DataFrame, to_datetime\n" + source)
		if len(got.results) != 1 || strings.ReplaceAll(got.results[0].GetDataText(), " ", "") != want {
			t.Errorf("%s gave %v, want %s", source, got.events, want)
		}
	}
}

func TestCharts(t *testing.T) {
	t.Parallel()
	needModules(t, "matplotlib", "pandas")
	s := open(t, ipython, code.Options{})
	const box = `{"first_quartile":2,"label":"a","max":4,"median":3,"min":1,"outliers":[50],"third_quartile":4}`
	for source, parts := range map[string][]string{
		"plt.bar(['a', 'b'], [3, 4], label='g'); plt.axhline(1); plt.title('T'); plt.ylabel('Mass (kg)')": {
			`[{"group":"g","label":"a","value":3},{"group":"g","label":"b","value":4}]`, `"title":"T","type":"bar"`, `"x_label":null`, `"y_label":"Mass (kg)","y_unit":"kg"`,
		},
		"plt.barh([10, 20], [3, 4])": {`{"group":"Group 0","label":"20","value":4}`},
		"plt.plot([1, 2, 3], [10, float('nan'), 100], label='l'); plt.axvline(2); plt.yscale('log')": {
			`"elements":[{"label":"l","points":[[1,10],[3,100]]}]`, `"type":"line"`, `"y_scale":"log"`,
		},
		"plt.plot([datetime.date(2030, 1, 2), datetime.date(2030, 1, 5)], ['p', 'q'])": {
			`[["2030-01-02T00:00:00Z",0],["2030-01-05T00:00:00Z",1]]`, `"x_scale":"datetime"`, `"y_scale":"categorical","y_tick_labels":["p","q"]`,
		},
		"pandas.Series([5, 6, 7], pandas.date_range('2030-01-02', periods=3)).plot()":        {`["2030-01-04T00:00:00Z",7]`},
		"plt.colorbar(plt.scatter([1], [2], c=[3], label='s'))":                              {`"elements":[{"label":"s","points":[[1,2]]}]`, `"type":"scatter"`},
		"plt.pie([9, 1], labels=['x', 'y'], shadow=True)":                                    {`[{"angle":324,"label":"x","radius":1},{"angle":36,"label":"y","radius":1}]`},
		"plt.boxplot([[1, 2, 3, 4, 50], [7, 8]], showmeans=True); plt.xticks([1, 2], 'ab')":  {box, `"median":7.5,"min":7,"outliers":[]`},
		"plt.boxplot([1, 2, 3, 4, 50], vert=False, patch_artist=True); plt.yticks([1], 'a')": {box},
		"plt.subplots(1, 2)[1][0].plot([1]); plt.suptitle('All')":                            {`"type":"line"`, `"type":"unknown"`, `"title":"All","type":"superchart"`},
		"plt.plot(range(100_001))": {"{}"},
	} {
		got := s.expectOnePicture("import datetime, pandas, matplotlib.pyplot as plt\n" + source + "; plt.show()")
		chart, _ := json.Marshal(got.results[0].GetChart().AsMap())
		for _, part := range parts {
			if !strings.Contains(string(chart), part) {
				t.Errorf("%s gave\n%s, which lacks\n%s", source, chart, part)
			}
		}
	}
}

func TestR(t *testing.T) {
	t.Parallel()
	s := open(t, "r", code.Options{})
	s.expect("x <- 1; cat <- NULL", outcome{})
	s.expect("x\r\nmessage('e'); system('echo child')\nc('✓\\\\', 'b')", outcome{stdout: "[1] 1\nchild\n", stderr: "e\n", main: `[1] "✓\\" "b"  `})
	s.expect("f <- function() stop('no')\nf()", outcome{failure: "simpleError: no"})
	s.expect("f(", outcome{failure: "unexpected end of input"})
	s.expect("sink('file'); warning('w')", outcome{stderr: "w\n"})
	s.expect("writeLines('interrupt me'); while (TRUE) {}", outcome{stdout: "interrupt me\n", failure: "Interrupt"})
	s.expectOnePicture("plot(1:3)")
	if got := s.execute(code.Cell{Source: "writeLines(Sys.getenv(c('BASE', 'NEW')))", Env: map[string]string{"BASE": "a b", "NEW": "n"}}); got.stdout != "a b\nn\n" {
		t.Errorf("got %+v", got.outcome)
	}
	s.expect("writeLines(Sys.getenv(c('BASE', 'NEW'))); x", outcome{stdout: "base\n\n", main: "[1] 1"})
}

func TestJava(t *testing.T) {
	t.Parallel()
	testbed.Need(t, "jshell")
	s := open(t, "java", code.Options{})
	s.expect("int x = 1;\r\nint twice(int n) { return 2 * n; } // a remark", outcome{})
	s.expect(`System.out.print("✓"); System.err.print("e"); List.of(twice(x))`, outcome{stdout: "✓", stderr: "e", main: "[2]"})
	s.expect("x / 0", outcome{failure: "ArithmeticException: / by zero"})
	s.expect("if (x > 0) {", outcome{failure: "CompilationError"})
	s.expect(`{ System.out.println("interrupt me"); while (true) { x = 1; } }`, outcome{stdout: "interrupt me\n", failure: "InterruptedException"})
	const both = `System.getenv("BASE") + System.getProperty("BASE") + x`
	if got := s.execute(code.Cell{Source: both, Env: map[string]string{"BASE": "a"}}); got.main != "aa1" {
		t.Errorf("got %+v", got.outcome)
	}
	s.expect(both, outcome{main: "basebase1"})
}

func TestJupyterKernel(t *testing.T) {
	t.Parallel()
	needModules(t, "ipykernel", "jupyter_client")
	s := open(t, "Jupyter:Python3", code.Options{})
	s.expect("x = 1; print('o'); type(get_ipython()).__name__", outcome{stdout: "o\n", main: "ZMQInteractiveShell"})
	s.expect("1 / 0", outcome{failure: "ZeroDivisionError"})
	s.expect("print('interrupt me', flush=True)\nwhile True: pass", outcome{stdout: "interrupt me\n", failure: "KeyboardInterrupt"})
	s.expect("x", outcome{main: "1"})
	if got := s.execute(code.Cell{Source: "x", Env: map[string]string{"A": "1"}}); !strings.Contains(got.failure, "takes no variables") {
		t.Errorf("got %+v", got.outcome)
	}
	s.expect("import os; os._exit(0)", outcome{failure: "InterpreterExited"})
	for _, name := range []string{"jupyter:", "nosuch", "../kernels/python3"} {
		if _, err := s.engine.Language(name, nil); err == nil {
			t.Errorf("%s was found", name)
		}
	}
}
