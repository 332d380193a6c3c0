import java.io.BufferedWriter;
import java.io.OutputStreamWriter;
import java.io.PrintWriter;
import java.nio.charset.StandardCharsets;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.rocketmq.broker.filter.MessageEvaluationContext;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.filter.FilterFactory;
import org.apache.rocketmq.filter.expression.Expression;
import org.apache.rocketmq.filter.expression.MQFilterException;
import org.apache.rocketmq.filter.parser.SelectorParser;
import org.apache.rocketmq.filter.parser.Token;
import org.apache.rocketmq.filter.parser.TokenMgrError;
import org.apache.rocketmq.remoting.protocol.filter.FilterAPI;
import org.apache.rocketmq.remoting.protocol.heartbeat.SubscriptionData;

/** Prints generated cases with Apache's verdicts, in the form that the filter crate's example reads. */
public final class Oracle {
    private static final PrintWriter OUT =
        new PrintWriter(new BufferedWriter(new OutputStreamWriter(System.out, StandardCharsets.UTF_8)));

    private static List<Map<String, String>> messages;

    private Oracle() {}

    public static void main(String[] arguments) {
        Generator generator = new Generator(Long.parseLong(arguments[0]));
        int rounds = Integer.parseInt(arguments[1]);
        for (int round = 0; round < rounds; round++) {
            use(Stream.generate(generator::properties).limit(16).toList());
            Stream.generate(generator::selector).limit(100).forEach(Oracle::selectorAndItsFailures);

            use(Stream.generate(() -> Map.of("TAGS", generator.tag())).limit(8).toList());
            Stream.generate(generator::tagList).limit(5).forEach(Oracle::tagList);

            Stream.generate(generator::numeral).limit(20).filter(text -> !text.isEmpty()).forEach(Oracle::numeral);
        }
        everyDigit();
        OUT.flush();
    }

    /** False, unknown and a type error all reject a message. Wrapped, they differ. */
    private static void selectorAndItsFailures(String text) {
        if (selector(text)) {
            selector("NOT (" + text + ")");
            selector("(" + text + ") OR TRUE");
        }
    }

    /** Checks that text is read as exactly the float that Java reads, or as none. */
    private static void numeral(String text) {
        String exact;
        try {
            exact = Double.valueOf(text).toString();
        } catch (NumberFormatException notANumber) {
            exact = "0";
        }
        use(List.of(Map.of("a", text, "b", exact)));
        selector("a BETWEEN b AND b");
        selector("a < b OR TRUE");
    }

    /** Every character that is a numeral of any kind, as an integer. */
    private static void everyDigit() {
        use(Stream.iterate(0, point -> point <= Character.MAX_CODE_POINT, point -> point + 1)
            .filter(point -> Character.getNumericValue(point) != -1)
            .map(point -> Map.of("a", Character.toString(point))).toList());
        for (int digit = 0; digit < 10; digit++) {
            selector("a = " + digit);
        }
        selector("a = 0 OR TRUE");
    }

    private static boolean selector(String text) {
        Expression expression;
        try {
            expression = FilterFactory.INSTANCE.get("SQL92").compile(text);
        } catch (MQFilterException refused) {
            print("SQL92", text, "refused");
            return false;
        }
        if (new Remainder(text).exists()) {
            print("SQL92", text, "trailing");
            return false;
        }
        print("SQL92", text, verdicts(properties -> {
            try {
                return Boolean.TRUE.equals(expression.evaluate(new MessageEvaluationContext(properties)));
            } catch (Exception mismatch) {
                return false;
            }
        }));
        return true;
    }

    private static void tagList(String text) {
        SubscriptionData subscription;
        try {
            subscription = FilterAPI.buildSubscriptionData("topic", text);
        } catch (Exception refused) {
            print("TAG", text, "refused");
            return;
        }
        print("TAG", text, verdicts(properties -> subscription.getSubString().equals(SubscriptionData.SUB_ALL)
            || subscription.getTagsSet().contains(properties.get("TAGS"))));
    }

    private static String verdicts(Predicate<Map<String, String>> filter) {
        return messages.stream().map(each -> filter.test(each) ? "1" : "0").collect(Collectors.joining());
    }

    private static void use(List<Map<String, String>> next) {
        messages = next;
        OUT.println(next.stream().map(each -> hex(MessageDecoder.messageProperties2String(each)))
            .collect(Collectors.joining(" ", "messages ", "")));
    }

    private static void print(String type, String expression, String verdict) {
        OUT.println(type + " " + hex(expression) + " " + verdict);
    }

    private static String hex(String text) {
        return HexFormat.of().formatHex(text.getBytes(StandardCharsets.UTF_8));
    }

    /** Asks Apache's own parser what it left unread. */
    private static final class Remainder extends SelectorParser {
        Remainder(String text) {
            super(text);
        }

        /** A comment that ends with the text reaches the parser as two minus signs, and is no remainder. */
        boolean exists() {
            try {
                parse();
                Token first = getToken(1);
                if (!first.image.equals("-")) {
                    return first.kind != EOF;
                }
                Token second = getToken(2);
                return !(second.image.equals("-") && second.beginLine == first.beginLine
                    && second.beginColumn == first.beginColumn + 1);
            } catch (MQFilterException | TokenMgrError unreadable) {
                return true;
            }
        }
    }
}
