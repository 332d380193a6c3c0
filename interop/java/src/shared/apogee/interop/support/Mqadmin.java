package apogee.interop.support;

import static apogee.interop.support.Await.await;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.lang.reflect.Method;
import java.util.Arrays;
import java.util.regex.Pattern;
import org.apache.commons.cli.CommandLine;
import org.apache.commons.cli.Options;
import org.apache.rocketmq.common.MixAll;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.srvutil.ServerUtil;
import org.apache.rocketmq.tools.command.MQAdminStartup;
import org.apache.rocketmq.tools.command.SubCommand;

/** Runs the stock tool's commands in this JVM, since starting one for each takes seconds. */
public final class Mqadmin {
    private static final Pattern FAILURE = Pattern.compile("\\.\\w*Exception\\b");

    static {
        MQAdminStartup.initCommand();
    }

    private final String nameServers;
    private RPCHook credentials;

    Mqadmin(String nameServers) {
        this.nameServers = nameServers;
    }

    public Mqadmin signing(RPCHook credentials) {
        this.credentials = credentials;
        return this;
    }

    /** Repeats the command until it reports no failure and prints something for each pattern. */
    public String expect(String line, String... patterns) throws Exception {
        return await(() -> {
            String output = run(line);
            assertFalse(FAILURE.matcher(output).find(), line + " failed:\n" + output);
            assertPrinted(output, patterns);
            return output;
        });
    }

    public static void assertPrinted(String output, String... patterns) {
        for (String pattern : patterns) {
            assertTrue(Pattern.compile(pattern, Pattern.MULTILINE).matcher(output).find(), "no " + pattern + " in:\n" + output);
        }
    }

    /** All that the command prints, failures too, with each run of blanks as one space. */
    public String run(String line) throws Exception {
        String[] words = line.split(" ");
        Method find = MQAdminStartup.class.getDeclaredMethod("findSubCommand", String.class);
        find.setAccessible(true);
        SubCommand known = (SubCommand) find.invoke(null, words[0]);
        assertNotNull(known, "this release has no command " + words[0]);
        // Some commands keep state from one run to the next.
        SubCommand command = known.getClass().getConstructor().newInstance();
        Options options = command.buildCommandlineOptions(ServerUtil.buildCommandlineOptions(new Options()));
        @SuppressWarnings("deprecation") // 4.9 comes with no other parser
        CommandLine arguments = new org.apache.commons.cli.PosixParser().parse(options, Arrays.copyOfRange(words, 1, words.length));
        return execute(command, arguments, options).replaceAll("[ \t]+", " ");
    }

    // Commands take the name servers from a system property and print to the JVM's streams.
    private String execute(SubCommand command, CommandLine arguments, Options options) {
        synchronized (Mqadmin.class) {
            ByteArrayOutputStream output = new ByteArrayOutputStream();
            PrintStream capture = new PrintStream(output, true, UTF_8);
            PrintStream out = System.out;
            PrintStream err = System.err;
            System.setProperty(MixAll.NAMESRV_ADDR_PROPERTY, nameServers);
            System.setOut(capture);
            System.setErr(capture);
            try {
                command.execute(arguments, options, credentials);
            } catch (Exception failure) {
                failure.printStackTrace(capture);
            } finally {
                System.setOut(out);
                System.setErr(err);
            }
            return output.toString(UTF_8);
        }
    }
}
