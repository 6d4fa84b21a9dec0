import java.io.BufferedInputStream;
import java.io.DataInputStream;
import java.io.EOFException;
import java.io.FileDescriptor;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.lang.reflect.Field;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.stream.Collectors;
import jdk.jshell.EvalException;
import jdk.jshell.JShell;
import jdk.jshell.JShellException;
import jdk.jshell.Snippet;
import jdk.jshell.SnippetEvent;
import jdk.jshell.SourceCodeAnalysis;
import sun.misc.Signal;

/**
 * Runs Java cells for the code engine, whose kernel.go describes the protocol. It needs a JDK of
 * version 11 or later, and runs the cells with JShell in its own virtual machine.
 */
public final class Kernel {
  private static final List<String> IMPORTS =
      List.of("io", "math", "nio.file", "util", "util.function", "util.stream");

  private final JShell shell = JShell.builder().executionEngine("local").build();
  private final OutputStream stdout = new FileOutputStream(FileDescriptor.out);
  private final OutputStream stderr = new FileOutputStream(FileDescriptor.err);
  private final Map<String, String> environment = changeableEnvironment();
  private final byte[] marker;
  private final DataInputStream requests;
  private final OutputStream events;
  private volatile boolean interrupted;

  private Kernel() throws ReflectiveOperationException {
    marker = ("\u00ff" + environment.remove("ABX_KERNEL_MARKER")).getBytes(StandardCharsets.ISO_8859_1);
    environment.remove("ABX_KERNEL");
    FileDescriptor control = new FileDescriptor();
    open(FileDescriptor.class, "fd").setInt(control, 3);
    requests = new DataInputStream(new BufferedInputStream(new FileInputStream(control)));
    events = new FileOutputStream(control);
  }

  /** Takes the path of this file, which has been compiled by now and is removed. */
  public static void main(String[] arguments) throws IOException, ReflectiveOperationException {
    Files.delete(Path.of(arguments[0]));
    new Kernel().serve();
  }

  private static Field open(Class<?> type, String name) throws NoSuchFieldException {
    Field field = type.getDeclaredField(name);
    field.setAccessible(true);
    return field;
  }

  /** Returns the map behind System.getenv, from which child processes inherit too. */
  @SuppressWarnings("unchecked")
  private static Map<String, String> changeableEnvironment() throws ReflectiveOperationException {
    return (Map<String, String>) open(System.getenv().getClass(), "m").get(System.getenv());
  }

  private void serve() throws IOException {
    // Code that was written for E2B reads its variables as properties.
    environment.forEach(System.getProperties()::putIfAbsent);
    IMPORTS.forEach(name -> shell.eval("import java." + name + ".*;"));
    Signal.handle(new Signal("INT"), signal -> {
      interrupted = true;
      shell.stop();
    });
    while (true) {
      send("done", "");
      int count;
      try {
        count = requests.readInt();
      } catch (EOFException end) {
        Runtime.getRuntime().halt(0);
        return;
      }
      String source = readText();
      Map<String, String> variables = new HashMap<>();
      for (int read = 1; read < count; read += 2) {
        variables.put(readText(), readText());
      }
      Map<String, String> before = swap(variables);
      interrupted = false;
      send("started", "");
      run(source);
      swap(before);
    }
  }

  private String readText() throws IOException {
    return new String(requests.readNBytes(requests.readInt()), StandardCharsets.UTF_8);
  }

  /** Sets variables, or removes those that are null, and returns what they were. */
  private Map<String, String> swap(Map<String, String> variables) {
    Map<String, String> before = new HashMap<>();
    variables.forEach((name, value) -> {
      if (value == null) {
        before.put(name, environment.remove(name));
        System.clearProperty(name);
      } else {
        before.put(name, environment.put(name, value));
        System.setProperty(name, value);
      }
    });
    return before;
  }

  /** Runs a cell's snippets in turn, up to the first that fails. */
  private void run(String source) throws IOException {
    String value = null;
    for (String rest = source; !rest.isBlank(); ) {
      SourceCodeAnalysis.CompletionInfo next = shell.sourceCodeAnalysis().analyzeCompletion(rest);
      if (next.completeness() == SourceCodeAnalysis.Completeness.EMPTY) {
        break;
      }
      // What is incomplete is run all the same, for the compiler's own account of it.
      boolean complete = next.completeness().isComplete();
      List<SnippetEvent> outcome = interrupted ? List.of() : shell.eval(complete ? next.source() : rest);
      rest = complete ? next.remaining() : "";
      if (interrupted) {
        sendError("InterruptedException", "the cell was interrupted", "");
        return;
      }
      value = null;
      for (SnippetEvent event : outcome) {
        if (event.causeSnippet() != null) {
          continue; // an earlier snippet that this one has changed
        }
        if (reportFailure(event)) {
          return;
        }
        Snippet.SubKind kind = event.snippet().subKind();
        if (kind == Snippet.SubKind.TEMP_VAR_EXPRESSION_SUBKIND || kind == Snippet.SubKind.VAR_VALUE_SUBKIND) {
          value = event.value();
        }
      }
    }
    if (value != null && !source.strip().endsWith(";")) {
      send("result", ",\"is_main_result\":true,\"text\":" + quote(value));
    }
  }

  private boolean reportFailure(SnippetEvent event) throws IOException {
    if (event.status() == Snippet.Status.REJECTED) {
      String message = shell.diagnostics(event.snippet()).filter(problem -> problem.isError())
          .map(problem -> problem.getMessage(Locale.ROOT)).collect(Collectors.joining("\n"));
      sendError("CompilationError", message, event.snippet().source().strip() + "\n" + message + "\n");
      return true;
    }
    JShellException thrown = event.exception();
    if (thrown == null) {
      return false;
    }
    String name = thrown instanceof EvalException
        ? ((EvalException) thrown).getExceptionClassName() : thrown.getClass().getName();
    String message = thrown.getMessage() == null ? "" : thrown.getMessage();
    StringBuilder traceback = new StringBuilder(name + ": " + message + "\n");
    for (StackTraceElement frame : thrown.getStackTrace()) {
      traceback.append("\tat ").append(frame).append('\n');
    }
    sendError(name.substring(name.lastIndexOf('.') + 1), message, traceback.toString());
    return true;
  }

  private void sendError(String name, String value, String traceback) throws IOException {
    send("error", ",\"name\":" + quote(name) + ",\"value\":" + quote(value) + ",\"traceback\":" + quote(traceback));
  }

  /** Takes the event's other fields as JSON, each after a comma. */
  private void send(String type, String fields) throws IOException {
    System.out.flush();
    System.err.flush();
    if (type.equals("done")) {
      stderr.write(marker);
    }
    stdout.write(marker);
    events.write(("{\"type\":" + quote(type) + fields + "}\n").getBytes(StandardCharsets.UTF_8));
  }

  private static String quote(String text) {
    StringBuilder quoted = new StringBuilder("\"");
    for (char c : text.toCharArray()) {
      if (c < ' ' || c == '"' || c == '\\') {
        quoted.append(String.format("\\u%04x", (int) c));
      } else {
        quoted.append(c);
      }
    }
    return quoted.append('"').toString();
  }
}
