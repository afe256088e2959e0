import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicLong;
import java.util.zip.CRC32;
import org.apache.bookkeeper.client.BKException;
import org.apache.bookkeeper.client.BookKeeper;
import org.apache.bookkeeper.client.BookKeeper.DigestType;
import org.apache.bookkeeper.client.LedgerEntry;
import org.apache.bookkeeper.client.LedgerHandle;
import org.apache.bookkeeper.conf.ClientConfiguration;

/** Apache's client. It takes one command a line, and answers each with a line that begins with "= ". */
public class Peer {
  static final byte[] PASSWORD = new byte[0];
  static BookKeeper client;

  public static void main(String[] args) throws Exception {
    client = new BookKeeper(new ClientConfiguration().setMetadataServiceUri("zk+hierarchical://" + args[0] + "/ledgers"));
    var in = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = in.readLine()) != null; ) {
      String[] words = line.split(" ");
      long n = Long.parseLong(words[1]);
      String answer;
      try {
        answer = switch (words[0]) {
          case "read" -> describe(client.openLedgerNoRecovery(n, DigestType.CRC32C, PASSWORD));
          case "recover" -> describe(client.openLedger(n, DigestType.CRC32C, PASSWORD));
          case "create" -> create(n);
          case "bookies" -> client.getLedgerMetadata(n).get().getEnsembleAt(0).toString();
          case "add" -> add((int) n, Integer.parseInt(words[2]), Integer.parseInt(words[3]), Long.parseLong(words[4]));
          default -> throw new IllegalArgumentException(line);
        };
      } catch (BKException e) {
        answer = e.getClass().getSimpleName();
      }
      System.out.println("= " + answer);
    }
    System.exit(0);
  }

  /** Returns the state and length, and the size and checksum of each entry. */
  static String describe(LedgerHandle ledger) throws Exception {
    var text = new StringBuilder(ledger.getLedgerMetadata().getState() + " " + ledger.getLength());
    for (long id = 0; id <= ledger.getLastAddConfirmed(); id++) {
      LedgerEntry entry = ledger.readEntries(id, id).nextElement();
      byte[] data = entry.getEntry();
      var sum = new CRC32();
      sum.update(data);
      text.append(" ").append(data.length).append(":").append(sum.getValue());
    }
    ledger.close();
    return text.toString();
  }

  static String create(long id) throws Exception {
    LedgerHandle ledger = client.createLedgerAdv(id, 2, 2, 2, DigestType.CRC32C, PASSWORD, Map.of());
    ledger.addEntry(0, "foreign".getBytes());
    ledger.close();
    return "created";
  }

  /** Keeps a window of adds under way in each of some ledgers, and returns the bytes added a second. */
  static String add(int ledgers, int size, int window, long millis) throws Exception {
    byte[] data = new byte[size];
    new Random(1).nextBytes(data);
    List<LedgerHandle> handles = new ArrayList<>();
    for (int i = 0; i < ledgers; i++) {
      handles.add(client.createLedger(3, 3, 2, DigestType.CRC32C, PASSWORD));
    }
    var added = new AtomicLong();
    var failure = new CompletableFuture<Void>();
    List<Thread> threads = new ArrayList<>();
    long start = System.nanoTime();
    for (LedgerHandle ledger : handles) {
      var thread = new Thread(() -> {
        var room = new Semaphore(window);
        while (System.nanoTime() - start < millis * 1_000_000) {
          room.acquireUninterruptibly();
          ledger.asyncAddEntry(data, (code, handle, id, context) -> {
            if (code != BKException.Code.OK) {
              failure.completeExceptionally(BKException.create(code));
            }
            added.addAndGet(size);
            room.release();
          }, null);
        }
        room.acquireUninterruptibly(window);
      });
      thread.start();
      threads.add(thread);
    }
    for (Thread thread : threads) {
      thread.join();
    }
    double rate = added.get() * 1e9 / (System.nanoTime() - start);
    failure.getNow(null);
    for (LedgerHandle ledger : handles) {
      ledger.close();
      client.deleteLedger(ledger.getId());
    }
    return Double.toString(rate);
  }
}
