import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Usage: Fetch URL. Sends $SERVICE_TOKEN, prints the body, and fails unless the status is 200. */
public class Fetch {
    public static void main(String[] arguments) throws Exception {
        String bearer = "Bearer " + System.getenv("SERVICE_TOKEN");
        HttpRequest request = HttpRequest.newBuilder(URI.create(arguments[0])).header("Authorization", bearer).build();
        HttpResponse<String> response = HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString());
        System.out.print(response.body());
        System.exit(response.statusCode() == 200 ? 0 : 1);
    }
}
