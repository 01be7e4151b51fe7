import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import org.apache.kafka.connect.data.ConnectSchema;
import org.apache.kafka.connect.json.JsonConverter;

/** Reads a key or a value from each line of a file with Kafka Connect's converter: ReadEvents FILE HAS_SCHEMAS. */
public final class ReadEvents {
    private ReadEvents() {}

    public static void main(String[] arguments) throws Exception {
        try (var converter = new JsonConverter()) {
            converter.configure(Map.of("schemas.enable", arguments[1]), false);
            for (var line : Files.readAllLines(Path.of(arguments[0]))) {
                var read = converter.toConnectData("topic", line.getBytes(StandardCharsets.UTF_8));
                if (read.schema() != null) {
                    ConnectSchema.validateValue(read.schema(), read.value());
                }
                System.out.println(read.value());
            }
        }
    }
}
