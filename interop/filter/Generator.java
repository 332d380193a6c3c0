import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import java.util.Random;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** Seeded expressions and properties, drawn from few enough values that they often meet. */
final class Generator {
    private static final String[] NAMES = {"a", "b", "c", "A", "TAGS", "_x$1", "android"};
    private static final String[] NUMBERS = {
        "0", "1", "2", "5", "12", "5L", "12l", "2147483647", "2147483648", "3000000000",
        "9007199254740993", "9223372036854775807", "1.0", "1.5", "5.", ".5", "5E0", "1.2e+1",
        "15e-1", "01.50", "3e9", "9007199254740992.0", "4.9e-324", "1.7976931348623157e308"};
    private static final String[] TEXTS = {
        "0", "1", "2", "5", "12", "-1", "-5", "+5", "-0", "-0.0", "0.0", "005", "1.0", "1.5", ".5",
        "5.", " 5", "5 ", "\t1.5\n", "5L", "5d", "1.5F", "1e0", "1e", "3e9", "1e999", "1e-999",
        "2147483647", "2147483648", "-2147483648", "3000000000", "9007199254740993",
        "9223372036854775807", "9223372036854775808", "NaN", "-NaN", "nan", "Infinity", "-Infinity",
        "inf", "NaNd", "0x5", "0x1.8p0", "0X.8P1f", "-", "+", ".", "+-5", "1_0", "\uff11\uff12",
        "-\u0665", "\uff15.0", "\u00a05", "\ud835\udfd3", "true", "TRUE", "false", "yes", "null",
        "x", "xy", "yxy", "X", "it's", "'", "--", "/*", "\u9000\u6b3e", "\ud83d\ude00x"};
    private static final String[] DEBRIS = {
        "(", ")", ",", "'", "''", "\"", "=", "!=", "<", ">", "<>", "-", "--", "+", "*", "/", "/*",
        "*/", "\n", "\r", "\u000b", " ", ".", "e", "L", "0", "007", "0L", "0.0", "1e999", "1e-999",
        "9223372036854775808", " NOT ", " AND ", " OR ", " IS ", " NULL ", " IN ", " BETWEEN ",
        " LIKE ", " CONTAINS ", "\u9000", "\u212a", " \u0131n "};

    private final Random random;

    Generator(long seed) {
        random = new Random(seed);
    }

    /** Mostly valid. The rest ignore types, or are damaged by an edit or two. */
    String selector() {
        String text = chance(25) ? untyped(3) : condition(3);
        while (chance(20)) {
            int[] points = text.codePoints().toArray();
            int from = random.nextInt(points.length + 1);
            int to = Math.min(points.length, from + random.nextInt(3));
            text = new String(points, 0, from) + (chance(75) ? pick(DEBRIS) : "")
                + new String(points, to, points.length - to);
        }
        return chance(2) ? text + " -- it's the last line" : text;
    }

    Map<String, String> properties() {
        Map<String, String> properties = new HashMap<>();
        // Without sets of plain integers, most long expressions would end in a type error.
        boolean integers = chance(40);
        for (String name : NAMES) {
            if (chance(80)) {
                properties.put(name, integers ? pick("0", "1", "2", "5", "12", "-1") : pick(TEXTS));
            }
        }
        return properties;
    }

    String tagList() {
        return Stream.generate(() -> chance(50) ? tag() : pick("||", "||", " || ", "|", " ", "\t", "\u3000"))
            .limit(random.nextInt(6)).collect(Collectors.joining());
    }

    String tag() {
        return pick("a", "b", "Aa", "BB", "*", "a b", "|a", "\u9000\u6b3e", "\ud83d\ude00");
    }

    /** Something like a float, often at the edge of the range or of rounding, and not always one. */
    String numeral() {
        String body = chance(50)
            ? run("0123456789", 20) + pick(".", ".", "") + run("0059", 20)
                + pick("", "e" + (random.nextInt(680) - 340), "E+", "e+2")
            : pick("0x", "0X") + run("01fF7", 4) + pick(".", ".", "") + run(pick("0008", "fff8", "0a1C"), 24)
                + pick("p" + (random.nextInt(2200) - 1100), "p-" + (1020 + random.nextInt(70)),
                    "P+1023", "p0", "p", "p1.0", "p99999999999");
        return pick("", "", "+", "-", " ") + body + pick("", "", "", "d", "F", " ", "L");
    }

    private String condition(int depth) {
        return switch (random.nextInt(depth == 0 ? 7 : 13)) {
            case 0, 1 -> join(chance(80) ? pick(NAMES) : value(), pick("=", "<>"), value());
            case 2, 3 -> join(number(), pick("<", "<=", ">", ">="), number());
            case 4 -> join(number(), negatable("BETWEEN"), number(), keyword("AND"), number());
            case 5, 6 -> join(pick(NAMES), suffix());
            case 7, 8 -> join(condition(depth - 1), keyword("AND"), condition(depth - 1));
            case 9, 10 -> join(condition(depth - 1), keyword("OR"), condition(depth - 1));
            case 11 -> join(keyword("NOT"), "(" + condition(depth - 1) + ")");
            default -> "(" + condition(depth - 1) + ")";
        };
    }

    private String untyped(int depth) {
        return switch (depth == 0 ? 0 : random.nextInt(8)) {
            case 0, 1 -> chance(10) ? keyword("NULL") : value();
            case 2, 3 -> join(untyped(depth - 1), pick("=", "=", "<>", "<", ">=", "AND", "OR"), untyped(depth - 1));
            case 4 -> join(untyped(depth - 1), suffix());
            case 5 -> join(pick("NOT", "-", "+"), untyped(depth - 1));
            case 6 -> join(untyped(depth - 1), negatable("BETWEEN"), untyped(depth - 1), "AND", untyped(depth - 1));
            default -> pick("(", "(", "-(") + (chance(50) ? untyped(depth - 1) : condition(1)) + ")";
        };
    }

    private String suffix() {
        return switch (random.nextInt(3)) {
            case 0 -> join(keyword("IS"), negatable("NULL"));
            case 1 -> join(negatable(pick("CONTAINS", "STARTSWITH", "ENDSWITH")), quoted());
            default -> join(negatable("IN"), Stream.generate(this::quoted).limit(1 + random.nextInt(8))
                .collect(Collectors.joining(",", "(", ")")));
        };
    }

    private String value() {
        return chance(55) ? number() : chance(60) ? quoted() : keyword(pick("TRUE", "FALSE"));
    }

    private String number() {
        return (chance(15) ? pick("-", "-", "+", "--", "- -") : "") + pick(chance(50) ? NAMES : NUMBERS);
    }

    private String quoted() {
        return "'" + (chance(5) ? "" : pick(TEXTS).replace("'", "''")) + "'";
    }

    private String negatable(String word) {
        return chance(35) ? join(keyword("NOT"), keyword(word)) : keyword(word);
    }

    private String keyword(String word) {
        return chance(80) ? word : word.charAt(0) + word.substring(1).toLowerCase(Locale.ROOT);
    }

    private String join(String... parts) {
        return String.join(chance(92) ? " " : pick("", "\t", "\r\n", "\f", "/**/", "/* ' **/", "-- '\n"), parts);
    }

    private String run(String alphabet, int longest) {
        return random.ints(random.nextInt(longest + 1), 0, alphabet.length())
            .mapToObj(at -> alphabet.substring(at, at + 1)).collect(Collectors.joining());
    }

    private String pick(String... choices) {
        return choices[random.nextInt(choices.length)];
    }

    private boolean chance(int percent) {
        return random.nextInt(100) < percent;
    }
}
